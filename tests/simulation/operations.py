"""The steps that every kind of world shares."""

from tests.simulation.world import step


class Operator:
    def __init__(self, seed, world):
        self.world, self.home = world, world.home

    def sections(self):
        return self.world.sections()

    def taking_in(self, *arguments):
        done = self.home.run(*arguments)
        self.world.took_in()
        return done

    @step(8, accident=False)
    def next_day(self):
        self.skip_day()
        self.taking_in("score")

    @step(0.5)
    def skip_day(self):
        self.home.clock.move_to(self.world.next_run())
        self.world.deliver()

    @step(2, accident=False)
    def ingest(self):
        self.taking_in("ingest")

    @step(1, accident=False)
    def train(self):
        self.taking_in("train")

    @step(0.4)
    def undo(self):
        if not self.home.run("ingest", "--undo").code:
            self.world.undone()

    @step(0.4)
    def rebuild(self):
        self.home.run("ingest", "--rebuild")
        self.world.rebuilt()
