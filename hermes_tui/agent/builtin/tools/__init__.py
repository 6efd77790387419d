"""The tools that the model may call on this machine, and the approvals that they need."""
