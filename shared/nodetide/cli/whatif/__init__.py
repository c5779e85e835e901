"""What-if questions: each changes what a pass read, before the real decision."""
