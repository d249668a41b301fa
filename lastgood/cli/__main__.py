"""`python -m lastgood.cli`, for callers that know Lastgood's interpreter and not where its script is."""

from lastgood.cli.main import main

main()
