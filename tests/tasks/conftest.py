from tests.models.conftest import provider as provider
