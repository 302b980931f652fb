"""Covariances, tests, intervals and diagnostics: functions of a solution and its rows."""
