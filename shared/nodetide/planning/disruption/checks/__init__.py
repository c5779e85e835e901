"""What a proposed removal must pass: blockers, timers, budgets and a place for each pod."""
