"""Static analysis: from a Workflow to a Report of its errors, its worst-case cost and the resources that it may use."""
