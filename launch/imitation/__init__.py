"""Teaching a policy from an expert before its first step, for `--imitate`."""
