from tests.adapters.web.conftest import site

__all__ = ["site"]
