"""The restriction notice in the documents of a differentially private package."""


def test_write_release_restricted_private_study_marks_every_document(
    people, write_study, execute_run
):
    run = execute_run(write_study(people, thresholds={"preset": "restricted-access"}))
    names = {path.name for path in run.release.iterdir()} - {"SHA256SUMS", "synthetic_1.csv"}
    assert "privacy.json" in names
    for name in names:
        assert "not for public release" in (run.release / name).read_text(), name
