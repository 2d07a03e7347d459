"""Linear inverse methods: the minimum-norm estimate (MNE) and Tikhonov regularisation."""
