"""Stands in for the package, which OpenFold3 imports but does not use to predict."""
