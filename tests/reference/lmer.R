# Writes lmer.json: lme4's and lmerTest's answers for the designs of tests/mixed_designs.py.
#   python -m tests.mixed_designs FOLDER && Rscript tests/reference/lmer.R FOLDER > tests/reference/lmer.json
suppressMessages({ library(lmerTest); library(jsonlite) })
folder <- commandArgs(TRUE)[1]
cases <- read_json(file.path(folder, "cases.json"))
tight <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10, maxfun = 1e5))

answers <- lapply(seq_along(cases), function(at) {
  case <- cases[[at]]
  data <- read.csv(file.path(folder, paste0(at - 1, ".csv")), stringsAsFactors = TRUE)
  for (name in c("a", "b", "c")) data[[name]] <- factor(data[[name]])
  if (is.null(case$weights)) data$w <- 1
  fits <- lapply(list(lmerControl(), tight), function(control) try(suppressWarnings(suppressMessages(
    lmer(as.formula(case$formula), data, REML = case$reml, weights = w, control = control)
  )), silent = TRUE))
  if (inherits(fits[[1]], "try-error")) return(list(refused = TRUE))
  fit <- fits[[which.max(sapply(fits, logLik) + c(0, 1e-9))]]
  table <- coef(summary(fit))
  effects <- as.data.frame(ranef(fit))
  effects <- effects[effects$grpvar == "a" & effects$grp == levels(data$a)[1], ]
  tests <- lapply(1:3, function(type) {
    found <- suppressMessages(anova(fit, type = type))
    list(terms = rownames(found), df_resid = found$DenDF, F = found$`F value`)
  })
  list(
    llf = as.numeric(logLik(fit)), scale = sigma(fit)^2, names = rownames(table),
    params = table[, 1], bse = table[, 2], df = table[, 3], fitted = head(fitted(fit), 3),
    effects = effects$condval, effects_sd = effects$condsd, anova = tests
  )
})
cat("[\n", paste(sapply(answers, toJSON, digits = I(11)), collapse = ",\n"), "\n]\n", sep = "")
