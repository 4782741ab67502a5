"""Formulas and cuts over a table's columns, such as "log(pt)" or "pt > 20"."""
