"""A reader for each format. Each gives a `Table` of named columns, or one column with no name."""
