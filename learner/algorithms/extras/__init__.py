"""The mechanisms that pronk adds to PPO. docs/learning.md says what each is for."""
