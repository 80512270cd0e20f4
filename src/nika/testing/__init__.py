"""`nika test`: stored test cases, and the runner that executes one with stubs in place of effects."""
