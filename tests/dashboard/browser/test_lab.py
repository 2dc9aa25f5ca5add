"""From the Lab's experiments to Compare."""

import re
from urllib.parse import urlencode

from browser.driving import IN_BROWSER, address, clear, control, go, said, see, upload

pytestmark = IN_BROWSER


def test_the_labs_results_survive_a_reload_and_compare_gives_the_same_for_two_set_ups(scratch_tab, tmp_path):
    tab = scratch_tab
    go(tab, "/lab?steps=10&policies=1", "How a policy works")
    tab.get_by_role("button", name="Tasks and prices").click()
    control(tab, "Tasks for each policy").select_option("25")
    see(tab, "the same 25 simulated tasks")
    tab.keyboard.press("Escape")
    control(tab, "Retrieval").check()
    chosen, files, costs, names = address(tab), [], [], []
    for more in ("", "&growth=8k"):
        clear(tab)
        go(tab, chosen + more, "Press Run")
        tab.get_by_role("link", name="Run", exact=True).click()
        see(tab, "succeed,")
        if more:
            tab.reload()
            see(tab, "succeed,")
        costs.append(re.search(r"succeed, (\S+) a task", said(tab))[1])
        names.append("simulated truncate,notes,retrieval " + re.search(r"name ends in (\w+)", said(tab))[1])
        with tab.expect_download() as traces:
            tab.get_by_role("button", name="Simulated traces").click()
        assert traces.value.suggested_filename.startswith("simulated-truncate_notes_retrieval-")
        files.append(tmp_path / traces.value.suggested_filename)
        traces.value.save_as(files[-1])

    go(tab, "/data", "What is loaded")
    upload(tab, *files)
    see(tab, "Loaded: 2")
    sides = {"of": names[0], "by": "agent", "before": names[0], "after": names[1]}
    go(tab, f"/compare?{urlencode(sides)}", "Cost per task")
    assert costs[0] != costs[1]
    assert f"Cost per task {costs[0]} {costs[1]}" in said(tab)
