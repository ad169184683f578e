"""What a user does with the widget, in any host."""

from playwright.sync_api import expect


def apply_in_widget(view, folder):
    """Press Apply all on the report of `POOL`, and then Undo."""
    expect(view).to_contain_text("Repairs the kernel, creates share_with_workers.py, and gives you 1 cell to paste.")
    view.get_by_role("button", name="Apply all").click()
    said = view.get_by_role("region", name="Repair").get_by_role("status")
    expect(said).to_contain_text("Repair applied to the kernel and share_with_workers.py. Verified.")
    expect(said).to_contain_text("Paste the new code over In [3]. Then run the cell again.")
    said.locator("summary").click()
    expect(said).to_contain_text('share_with_workers("square")')
    assert (folder / "share_with_workers.py").exists()
    view.get_by_role("button", name="Undo").click()
    expect(said).to_contain_text("Repair undone")
    assert not (folder / "share_with_workers.py").exists()
