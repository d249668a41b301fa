from tools.reference import stale_pages


def test_the_generated_pages_are_those_of_the_code():
    assert stale_pages() == [], "Run `make reference`, and commit the pages."
