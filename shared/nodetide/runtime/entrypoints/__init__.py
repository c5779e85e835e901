"""What each platform's function handler calls: events in; logs, metrics and a summary out."""
