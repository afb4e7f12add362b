from chaos import FAULTS, Storm


def test_one_of_each_fault_loses_nothing_and_the_run_learns():
    storm = Storm("chaos:TalliedPlain", seed=0)
    storm.blow(len(FAULTS))
    assert storm.calm(mark=9)["steps"] >= storm.saved
