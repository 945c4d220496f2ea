"""How time is shared out between models: cost estimates, the policy and the planner."""
