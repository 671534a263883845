"""Our own best model for each common job. A recipe is no paper, and may change in any release."""
