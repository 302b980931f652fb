# Writes quantreg.json. Run from the repository root: Rscript tests/reference/quantreg.R
library(quantreg)

case <- function(name, y, x, q, weights = NULL) {
  data <- read.csv(file.path("data", paste0(name, ".csv")))
  data$w <- if (is.null(weights)) 1 else data[[weights]]
  fit <- rq(reformulate(x, y), tau = q, data = data, weights = w)
  constant <- suppressWarnings(rq(reformulate("1", y), tau = q, data = data, weights = w))
  loss <- function(fit) sum(data$w * resid(fit) * (q - (resid(fit) < 0)))
  list(
    data = name, y = y, x = I(x), q = q, weights = weights, coef = unname(coef(fit)),
    loss = loss(fit), null_loss = loss(constant),
    cov = summary(fit, se = "nid", covariance = TRUE)$cov
  )
}

cases <- list(
  case("engel", "foodexp", "income", 0.5),
  case("engel", "foodexp", "income", 0.9),
  case("engel", "foodexp", "income", 0.02),
  case("engel", "foodexp", "income", 0.25, "income"),
  case("stackloss", "stackloss", c("airflow", "watertemp", "acidconc"), 0.5),
  case("grunfeld", "invest", c("value", "capital", "year"), 0.75),
  case("grunfeld", "invest", c("value", "capital"), 0.5, "capital")
)
jsonlite::write_json(
  cases, "tests/reference/quantreg.json",
  auto_unbox = TRUE, digits = NA, null = "null", pretty = TRUE
)
