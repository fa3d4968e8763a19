"""Every use of another library's private API. Each has a contract test in ``tests/_compat``."""
