"""The whole of a decision's reasons. A pass stops at the first; here its rules are all asked."""
