from jupyter_client.manager import run_kernel

ASK = "from regdial.status import headless; print(headless(), end='')"


def test_progress_is_redrawn_for_a_person_and_only_logged_for_papermill(monkeypatch):
    monkeypatch.delenv("REGDIAL_HEADLESS", raising=False)
    heard = []
    with run_kernel() as client:
        for watched in (True, False):  # JupyterLab offers the kernel a keyboard, and papermill does not
            client.execute_interactive(ASK, allow_stdin=watched, output_hook=heard.append, timeout=60)
    assert [one["content"]["text"] for one in heard if one["msg_type"] == "stream"] == ["False", "True"]
