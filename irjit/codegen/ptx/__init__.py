"""The GPU back end: schedules the loop IR over threads, and writes its kernels as PTX."""
