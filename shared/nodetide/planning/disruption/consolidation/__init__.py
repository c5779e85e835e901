"""--replace-with-cheaper: the search for cheaper nodes, and the replacements under way."""
