"""Study files, whose stages are other studies."""
