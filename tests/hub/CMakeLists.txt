llamarada_test(hub llamarada_hub)
