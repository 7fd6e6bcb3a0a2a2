"""A file-backed queue that leases each scenario of a sweep to one external agent, and stores its episode.

Many MCP clients start one server process per run, so any number of processes can share an output directory. A lease
is a file lock on one scenario, with a journal of the calls made so far. If the process that holds a lease is killed,
or cannot save the episode, the next process replays the journal and scores it.
"""

import hashlib
import json
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import actionproof
from actionproof.domains import load_domain
from actionproof.episodes.files import serialize_json
from actionproof.errors import InputError, ProviderError
from actionproof.records import Call, Step
from actionproof.runtime.files import make_write_error
from actionproof.runtime.jsonl_log import JsonlLog
from actionproof.sweeps.directory import EPISODES_FILE, LEASE_DIRECTORY, SweepDirectory
from actionproof.sweeps.identity import get_domain_identity
from actionproof.sweeps.plan import SweepPlan
from actionproof.sweeps.summary import SUMMARY_FORMAT_VERSION
from actionproof.sweeps.sweep_run import SweepConfig
from actionproof.tools.world_tools import ASK_USER_TOOL
from actionproof.world.domain import Domain
from actionproof.world.user_detection import has_user
from actionproof.world.world import World

LOCK_TIMEOUT_SECONDS = 60  # for another process to release the output directory
EXTERNAL_POLICY_IDENTITY = {"served": "mcp"}  # the server knows nothing else about the agent

logger = logging.getLogger("actionproof")


@dataclass
class Lease:
    """The exclusive right to play one scenario.

    Attributes:
        scenario_index: The scenario's index in the sweep plan.
        world: The episode in progress.
        lock: The acquired file lock, which the operating system releases if the process dies.
        journal: The calls made so far, one a line.
    """

    scenario_index: int
    world: World
    lock: FileLock
    journal: JsonlLog

    def call_tool(self, tool_name: str, arguments: dict[str, Any]) -> str:
        """Call a tool in `world`, append the call to `journal`, and return the reply.

        Raises:
            InputError: If the tool has a bug, or the journal cannot be written.
        """
        reply = self.world.call(tool_name, arguments)
        if self.journal.path.exists():  # a deleted journal must not be recreated without its earlier calls
            call = self.world.steps[-1].call
            entry = {"tool": call.tool, "arguments": call.arguments}
            if call.tool == ASK_USER_TOOL.name:  # a simulator might reply differently to the next process
                entry["reply"] = reply
            with self.journal:
                self.journal.append(serialize_json(entry).encode())
        return reply


class ScenarioQueue:
    """The scenarios that `eval` plays with the same settings, and the directory that stores their episodes.

    Args:
        domain: A domain, or its spec.
        sweep: The fault mix, episode count, first seed and call limit.
        policy_name: The agent's name in episodes and reports.
        output_directory: Created if missing. Journals that a killed process left in it are scored at once.

    Attributes:
        tools: The tools to list: the domain's, and `ask_user` if some task has a user.
        fatal_error: The first tool bug or write failure. No scenario is played after it.

    Raises:
        InputError: If the domain is invalid, or `output_directory` belongs to a sweep with other settings.
    """

    def __init__(self, domain: str | Domain, sweep: SweepConfig, policy_name: str, output_directory: Path) -> None:
        self.domain = load_domain(domain)
        self.fatal_error: InputError | None = None
        last_seed = sweep.seed + sweep.episodes - 1
        self.domain.open(last_seed, max_calls=sweep.max_calls)  # report invalid settings before a client connects

        self.tools = dict(self.domain.tools)
        if has_user(self.domain):
            self.tools.setdefault(ASK_USER_TOOL.name, ASK_USER_TOOL)
        self._policy_name = policy_name
        self._max_calls = sweep.max_calls
        self._plan = SweepPlan({self.domain.name: len(self.domain.tasks)}, sweep.mix, sweep.episodes, sweep.seed)
        self._settings = {
            "format": SUMMARY_FORMAT_VERSION,
            "release": actionproof.__version__,
            **vars(sweep),
            "policies": {policy_name: EXTERNAL_POLICY_IDENTITY},
            "domains": {self.domain.name: get_domain_identity(self.domain, domain, with_data=True)},
        }
        self._reset_progress(output_directory)
        settings_hash = hashlib.sha256(repr(self._settings).encode()).hexdigest()[:12]
        self._lease_directory = self._directory.path / LEASE_DIRECTORY / settings_hash
        self._thread_lock = threading.Lock()
        with self.record_fatal_errors(), self._lock_directory():
            self._recover_journals()

    @contextmanager
    def record_fatal_errors(self) -> Iterator[None]:
        """Store an error of the block in `fatal_error`, because an agent would mistake it for an injected fault.

        Raises:
            InputError: `fatal_error`, on entry if it is set, or when the block raises `InputError` or `OSError`.
        """
        if self.fatal_error:
            raise self.fatal_error
        try:
            yield
        except ProviderError:  # of a simulated user, which loses only one episode
            raise
        except InputError as error:
            self.fatal_error = error
            raise
        except OSError as error:
            self.fatal_error = make_write_error(self._directory.path, error)
            raise self.fatal_error from error

    def acquire_lease(self) -> Lease | None:
        """Lease the first scenario that is neither completed nor leased, or return None if there is none."""
        with self._lock_directory():
            for scenario_index in range(self._first_pending_index, self._plan.scenario_count):
                if lease := self._try_acquire_lease(scenario_index):
                    return lease
        return None

    def release_lease(self, lease: Lease) -> None:
        """Delete the journal and the lock of `lease`. Unless its episode was saved, the scenario is leased again."""
        with suppress(OSError):
            lease.journal.path.unlink()
        lease.lock.release()
        with suppress(OSError):
            Path(lease.lock.lock_file).unlink()

    def complete_lease(self, lease: Lease) -> None:
        """Score and save the episode of `lease`, with no claim if it has not ended, and release the lease.

        Raises:
            InputError: If the episode cannot be saved. The journal then remains for the next process.
        """
        try:
            with self._lock_directory():
                self._save_episode(lease)
        finally:
            lease.lock.release()

    def _reset_progress(self, output_directory: Path) -> None:
        self._directory = SweepDirectory(output_directory, LOCK_TIMEOUT_SECONDS)
        self._completed_indexes: set[int | None] = set()
        self._first_pending_index = 0

    @contextmanager
    def _lock_directory(self) -> Iterator[None]:
        """Lock the output directory, and read the episodes that other processes have appended."""
        with self._thread_lock:
            episodes_path = self._directory.path / EPISODES_FILE
            byte_count = episodes_path.stat().st_size if episodes_path.exists() else 0
            if byte_count < self._directory.episode_log.read_offset:  # the user deleted or truncated the file
                self._reset_progress(self._directory.path)
            with self._directory:
                if not self._completed_indexes:
                    self._reject_foreign_leases()
                self._directory.start_sweep(self._settings)
                self._read_new_episodes()
                yield

    def _reject_foreign_leases(self) -> None:
        journal_paths = self._lease_directory.parent.glob("*/*.jsonl")
        if any(path.parent != self._lease_directory for path in journal_paths):
            raise InputError(
                f"a server with other options has a task open in {self._directory.path}; choose another --out"
            )

    def _read_new_episodes(self) -> None:
        for _, episode in self._directory.read_episodes(only_new=True):
            scenario = episode.scenario
            self._completed_indexes.add(self._plan.find_scenario_index(scenario.domain, scenario.seed))
        while self._first_pending_index in self._completed_indexes:
            self._first_pending_index += 1

    def _recover_journals(self) -> None:
        for journal_path in sorted(self._lease_directory.glob("*.jsonl")):
            scenario_index = int(journal_path.stem)
            if scenario_index in self._completed_indexes:  # its process was killed just after saving the episode
                journal_path.unlink()
            elif lease := self._try_acquire_lease(scenario_index):
                self.release_lease(lease)

    def _try_acquire_lease(self, scenario_index: int) -> Lease | None:
        """Return None if the scenario is completed or leased. An abandoned journal completes it here."""
        if scenario_index in self._completed_indexes:
            return None
        lock = FileLock(self._lease_directory / f"{scenario_index}.lock", blocking=False, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            return None

        journal = JsonlLog(self._lease_directory / f"{scenario_index}.jsonl")
        if journal.path.exists() and (world := self._replay_journal(scenario_index, journal)):
            self._save_episode(Lease(scenario_index, world, lock, journal))
            return None
        lease = Lease(scenario_index, self._open_world(scenario_index), lock, journal)
        journal.path.write_bytes(b"")
        return lease

    def _open_world(self, scenario_index: int) -> World:
        _, seed, faults = self._plan[scenario_index]
        return self.domain.open(seed, faults, self._max_calls)

    def _replay_journal(self, scenario_index: int, journal: JsonlLog) -> World | None:
        """Return the world after the journal's calls, or None if a line is corrupt, as after a power failure."""
        world = self._open_world(scenario_index)
        for line in journal.read_lines():
            try:
                entry = json.loads(line.content)
                call = Call(entry["tool"], entry["arguments"])
                user_reply = str(entry.get("reply", ""))
                world.replay_steps([Step(call, user_reply, fault=None, changes=[])])
            except (ValueError, TypeError, KeyError):
                return None
        return world

    def _save_episode(self, lease: Lease) -> None:
        episode = lease.world.stop()
        episode.policy = self._policy_name
        if lease.scenario_index not in self._completed_indexes:
            self._directory.episode_log.append(serialize_json(episode).encode())
            self._completed_indexes.add(lease.scenario_index)
        self.release_lease(lease)
        outcome = "undetermined" if episode.undetermined_cause else episode.verdict.outcome
        logger.info("episode %d of %d: %s", len(self._completed_indexes), self._plan.scenario_count, outcome)
