"""The peers that are R packages, each with the script that does our command's job."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

R_SCRIPTS = {
    "susieR": """
z <- read.delim(given[1])$BETA * sqrt(1e5)
R <- matrix(readBin(given[2], "double", length(z)^2), length(z))
write(susieR::susie_rss(z, R, n = 1e5)$pip, given[3], 1)
""",
    "coloc": """
library(data.table)
both <- merge(fread(given[1]), fread(given[2]), by = "SNP")
both <- both[fread(given[3], col.names = c("CHR", "SNP", "CM", "BP", "A1", "A2")), on = "SNP"]
blocks <- fread(given[4], col.names = c("CHR", "start", "end"))
both[blocks, block := paste(i.CHR, i.start), on = .(CHR, BP > start, BP <= end)]
trait <- function(id, b, se) list(snp = id, beta = b, varbeta = se^2, type = "quant", sdY = 1)
test <- function(x, y) as.list(suppressWarnings(coloc::coloc.abf(x, y))$summary)
fwrite(both[, test(trait(SNP, BETA.x, SE.x), trait(SNP, BETA.y, SE.y)), by = block], given[5])
""",
    "SKAT": """
library(SKAT)
files <- c(paste0(given[1], c(".bed", ".bim", ".fam")), given[2], paste0(given[3], 1:2))
do.call(Generate_SSD_SetID, as.list(files))
y <- read.table(paste0(given[1], ".pheno"))$V3
null <- SKAT_Null_Model(y ~ 1, Adjustment = FALSE)
write.csv(SKAT.SSD.All(Open_SSD(files[5], files[6]), null, method = "SKATO")$results, given[3])
""",
    "MendelianRandomization": """
library(MendelianRandomization)
read <- function(path) subset(data.table::fread(path), SNP %in% readLines(given[3]))
input <- with(merge(read(given[1]), read(given[2]), by = "SNP"), mr_input(BETA.x, SE.x, BETA.y, SE.y))
print(list(mr_ivw(input), mr_egger(input), mr_median(input)))
""",
    "bigsnpr": """
library(bigsnpr)
options(bigstatsr.check.parallel.blas = FALSE)
Sys.setenv(OPENBLAS_NUM_THREADS = 1)  # for its workers
gwas <- bigreadr::fread2(given[1])
panel <- snp_attach(snp_readBed(paste0(given[2], ".bed"), given[4]))
rows <- match(gwas$SNP, panel$map$marker.ID)
used <- pmin(gwas$AF1, 1 - gwas$AF1) >= 0.01 & gwas$SNP %in% readLines(given[3])
cores <- as.integer(given[5])
corr <- ld <- NULL
for (at in split(rows[used], gwas$CHR[used])) {
  part <- snp_cor(panel$genotypes, ind.col = at, size = 3 / 1000, ncores = cores,
                  infos.pos = panel$map$genetic.dist[at])
  ld <- c(ld, Matrix::colSums(part^2))
  if (is.null(corr)) corr <- as_SFBM(part, paste0(given[4], "ld"), compact = TRUE)
  else corr$add_columns(part, nrow(corr))
}
effects <- with(gwas[used, ], data.frame(beta = BETA, beta_se = SE, n_eff = N))
h2 <- with(effects, snp_ldsc(ld, length(ld), (beta / beta_se)^2, n_eff, blocks = NULL))[["h2"]]
chains <- snp_ldpred2_auto(corr, effects, max(h2, 0.01), seq_log(1e-4, 0.2, 30), ncores = cores,
                           allow_jump_sign = FALSE, shrink_corr = 0.95)
ranges <- sapply(chains, function(chain) diff(range(chain$corr_est)))
kept <- chains[which(ranges >= 0.95 * quantile(ranges, 0.95, na.rm = TRUE))]
weight <- rowMeans(sapply(kept, function(chain) chain$beta_est))
bigreadr::fwrite2(cbind(gwas[used, c("SNP", "A1")], weight), given[4], sep = " ")
""",
}


def _r_scripts(_: Mapping[str, Any], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for package, script in R_SCRIPTS.items():
        (folder / f"{package}.R").write_text("given <- commandArgs(TRUE)" + script)


def in_r(package: str, arguments: str) -> str:
    """The peer's command, if R has its package."""
    prefix = Path(shutil.which("Rscript") or "/").resolve().parent.parent
    installed = any(prefix.glob(f"lib*/R/*library/{package}"))
    return f"Rscript {{r_scripts}}/{package}.R {arguments}" * installed


INPUTS = {"r_scripts": _r_scripts}
