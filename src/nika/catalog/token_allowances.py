"""Allowances for input that no provider has counted yet. The audit's cost ceiling and the run's budgets share them."""

MESSAGE_ALLOWANCE = 16  # tokens that a provider's chat template may add around each message
REPAIR_BYTES = 2000  # the maximum size of the prompt that asks a model to correct a schema mismatch
TOOLS_ALLOWANCE = 600  # tokens that a provider adds, once, to a request with tools or a schema
IMAGE_ALLOWANCE = 50_000  # tokens for one image; the most expensive known is a large one sent to gpt-4o-mini
MAX_PDF_PAGES = 100  # in one entry of `vision`; a provider reads each page as an image
