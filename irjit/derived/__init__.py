"""The public transforms: functions that are derived from the user's, such as its gradient."""
