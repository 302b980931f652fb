# Writes expressions.json: random terms with R's values on a simulated table with missing values.
# Run from the repository's root: Rscript tests/reference/expressions.R [count] [seed] [file]
suppressMessages({library(splines); library(jsonlite)})
given <- commandArgs(TRUE)
given <- c(given, tail(c("600", "1", "tests/reference/expressions.json"), 3 - length(given)))
set.seed(as.integer(given[2]))

n <- 12
holed <- function(values, count) replace(values, sample(n, count), NA)
d <- data.frame(
  x = round(rnorm(n, 1, 3), 2), m = holed(round(rnorm(n), 2), 4), k = sample(1:5, n, TRUE),
  j = holed(sample(-2:4, n, TRUE), 3), b = rbinom(n, 1, 0.5), f = holed(runif(n) < 0.5, 3),
  g = holed(sample(c("a", "b", "c"), n, TRUE), 3)
)

# Templates are filled in without brackets, so that R's own precedence decides what they mean.
grammar <- list(
  N = c(
    "#N + #N", "#N - #N", "#N * #N", "#N / 4", "-#N", "#N^2", "2^-k", "(#N)", "#N * #L", "#L + #L",
    "#N %% 3", "#N %/% 2", "#N * #W %% 3", "#N * #W %/% 2", "#N / 2 %% 3", "#W %% -2", "k^2 %% k",
    "ifelse(#L, #N, #N)", "ifelse(#L, #N, #N)", "ifelse(#L, NA, #N)", "ifelse(#W, #N, 0)",
    "abs(#N)", "sign(#N)", "floor(#N)", "ceiling(#N)", "trunc(#N)", "round(#N)", "round(#N, 1)",
    "round(#N, digits = -1)", "sqrt(abs(#N))", "asinh(#N) * 0 + #N", "as.integer(#N)",
    "as.numeric(#L)", "as.integer(#L)", "pmin(#N, #N, #N)", "pmax(#N, 0)",
    "pmax(#N, #N, na.rm = TRUE)", "#N - #S", "#N * #S", "cut(k + #N, c(-9, 0, 2, 9), labels = FALSE)",
    "as.numeric(as.character(#W))"
  ),
  L = c(
    "#N > #N", "#N <= 1", "#W == 1", "#W != #W", "#L & #L", "#L | #L", "#L & #L", "#L | #L", "!#L",
    "(#L)", "is.na(#N)", "is.na(#L)", "is.na(#T)", "#T == 'a'", "#T != 'b'", "#W %in% 1:3",
    "#W %in% c(-1, 2L)", "#W %in% -1:2", "#W %in% seq(0, 4, by = 2)", "#T %in% c('a', 'c')",
    "xor(#L, #L)", "ifelse(#L, #L, #L)", "ifelse(#L, TRUE, NA)", "as.logical(#W)", "#L | NA",
    "is.finite(#N)", "(#L) == !#L"
  ),
  S = c(
    "max(#N, na.rm = TRUE)", "min(#N, na.rm = TRUE)", "median(#N, na.rm = TRUE)",
    "sum(#L, na.rm = TRUE)", "round(mean(#L, na.rm = TRUE), 2)", "round(var(#N, na.rm = TRUE))",
    "quantile(#N, probs = 0.25, na.rm = TRUE)", "IQR(#N, na.rm = TRUE)"
  ),
  W = c("k", "j", "b", "(k - j)", "ifelse(#L, k, j)"),
  T = c("g", "ifelse(#L, g, 'a')", "ifelse(#L, 'a', NA)", "ifelse(#L, 'b', 'c')")
)
leaves <- list(
  N = c("x", "m", "k", "j", "m", "2"), L = c("f", "m > 0", "b == 1", "is.na(m)"),
  S = grammar$S, W = c("k", "j"), T = "g"
)
grow <- function(kind, depth) {
  text <- sample(if (depth <= 0 || runif(1) < 0.15) leaves[[kind]] else grammar[[kind]], 1)
  while ((at <- regexpr("#.", text)) > 0) {
    regmatches(text, at) <- grow(substr(text, at + 1, at + 1), depth - 1)
  }
  text
}

# The deliberate differences: %in% keeps a missing value missing, and & and | refuse other numbers.
ours <- list(`%in%` = function(x, set) ifelse(is.na(x), NA, match(x, set, 0) > 0))
for (op in c("&", "|", "!")) ours[[op]] <- local({
  apply_op <- get(op)
  function(...) if (all(sapply(list(...), is.logical))) apply_op(...) else stop("not logical")
})
# R's ifelse takes its length from the test alone.
ours$ifelse <- function(test, yes, no) base::ifelse(rep_len(test, n), yes, no)

terms <- list()
while (length(terms) < as.integer(given[1])) {
  text <- grow(sample(c("N", "L"), 1), sample(2:4, 1))
  value <- tryCatch(
    eval(parse(text = text), c(d, ours)), error = function(e) NULL, warning = function(w) NULL
  )
  if (length(value) == n && length(unique(na.omit(value))) > 1 && !any(is.infinite(value))) {
    terms[[text]] <- as.numeric(value)
  }
}

halves <- c(0.15, 0.25, 0.35, 0.45, 1.15, 2.675, -0.15, 1234.5, 5e15 + 2, 25, 35, round(runif(60, -9, 9), 2) + 0.005)
e <- data.frame(z = c(rep(0, 14), 1, 2, 2.5, 4, 5, 7, 8, 11, 15, 20), k = rep(0:3, 6))
e$g <- rep(c("a", "b", "c"), each = 8)
designs <- c(
  "bs(z, df = 6)", "ns(z, df = 4)", "bs(-z, df = 6)", "ns(-z, df = 4)", "bs(z, df = 4)",
  "scale(z, center = FALSE)", "scale(z, center = 2, scale = 4)", "scale(z, 2)",
  "scale(z, scale = FALSE)", "C(factor(g), contr.treatment(3))",
  "C(factor(k), contr.treatment(4, base = 2))", "C(factor(k), contr.treatment, base = 3)",
  "C(factor(g), contr.SAS)", "C(factor(g), contr.sum(3))", "C(factor(k), contr.helmert(4))",
  "C(factor(k), contr.poly(4))", "C(factor(g), contr.poly(3, scores = c(1, 2, 5)))",
  "0 + C(factor(g), contr.sum)", "0 + C(factor(k), contr.poly)", "z:C(factor(g), contr.helmert)",
  "relevel(factor(g), ref = 2)", "relevel(factor(k), ref = '2')", "relevel(factor(k + 1), ref = 2)",
  "interaction(g, k)", "interaction(k * 5, z > 0, drop = TRUE)", "factor(k, levels = 3:0)",
  "factor(k, levels = 0:3, labels = c('u', 'v', 'u', 'w'))", "cut(z, 3, labels = FALSE)",
  "cut(z, c(-1, quantile(z, probs = 7:10 / 10)))", "ns(z, knots = seq(from = 2, to = 8, length.out = 3))",
  "asinh(z)", "acosh(z + 1)", "atanh(k / 4)"
)
designs <- sapply(designs, simplify = FALSE, function(right) {
  unname(suppressWarnings(model.matrix(as.formula(paste("~", right)), e)))
})
writeLines(toJSON(na = "null", dataframe = "columns", digits = NA, list(
  table = d, terms = terms, tied = e, designs = designs, halves = sprintf("%.17g", halves),
  rounded = sapply(c("-1", "1", "2"), function(p) round(halves, as.integer(p)), simplify = FALSE)
)), given[3])
