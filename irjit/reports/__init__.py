"""What users see of a compilation: its kernels, its passes and where its time goes."""
