"""Field trials: the trial table, disease progress curves, AUDPC, ANOVA and Tukey's test."""
