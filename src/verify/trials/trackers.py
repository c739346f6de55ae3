"""Trial counts from Optuna and MLflow. Neither is a dependency, so each is imported on use."""

import importlib
from pathlib import Path
from typing import Any

from backtester import UsageError
from backtester.core.errors import UsageTypeError

PARENT_TAG = "mlflow.parentRunId"
SQLITE = "sqlite:///"


def count_optuna_trials(study: object, storage: str | None = None) -> int:
    """Count an Optuna study's trials, for `n_trials`. Failed and pruned ones count too.

    Args:
        study: The Study, or its name in `storage`.
        storage: The database's URL, such as "sqlite:///optuna.db".

    Returns:
        The number of trials that were started.

    Raises:
        UsageError: Optuna is missing, or the study cannot be found or has no trials.

    Example:
        >>> import optuna  # doctest: +SKIP
        >>> from verify import count_optuna_trials
        >>> study = optuna.create_study()  # doctest: +SKIP
        >>> study.optimize(lambda trial: trial.suggest_int("n", 2, 50), 12)  # doctest: +SKIP
        >>> count_optuna_trials(study)  # doctest: +SKIP
        12
    """
    optuna = _imported("optuna")
    found: Any = study
    if isinstance(study, str) and storage:
        _require_database(storage)
        try:
            database = optuna.storages.RDBStorage(storage, skip_table_creation=True)
            found = optuna.load_study(study_name=study, storage=database)
        except Exception as error:
            raise _unreadable(f"the Optuna study {study!r}", error) from None
    if not isinstance(found, optuna.Study):
        raise UsageTypeError("Pass an Optuna Study, or its name and the URL of its storage.")
    try:
        count = sum(trial.state.name != "WAITING" for trial in found.get_trials(deepcopy=False))
    except Exception as error:
        raise _unreadable(f"the Optuna study {found.study_name!r}", error) from None
    return _at_least_one(count, f"The Optuna study {found.study_name!r}")


def count_mlflow_runs(experiment: str, tracking_uri: str | None = None) -> int:
    """Count an MLflow experiment's runs, for `n_trials`. Failed and deleted ones count too.

    Args:
        experiment: The experiment's name.
        tracking_uri: The store, such as "sqlite:///mlflow.db". By default, MLflow's current one.

    Returns:
        The number of runs, less the parents that only group other runs.

    Raises:
        UsageError: MLflow is missing, or the experiment cannot be found or has no runs.

    Example:
        >>> import mlflow  # doctest: +SKIP
        >>> from verify import count_mlflow_runs
        >>> _ = mlflow.set_experiment("trend")  # doctest: +SKIP
        >>> with mlflow.start_run():  # doctest: +SKIP
        ...     _ = mlflow.log_param("n", 5)
        >>> count_mlflow_runs("trend")  # doctest: +SKIP
        1
    """
    mlflow, name = _imported("mlflow"), f"MLflow experiment {experiment!r}"
    _require_database(uri := tracking_uri or mlflow.get_tracking_uri())
    runs: list[Any] = []
    try:
        client, token = mlflow.MlflowClient(uri), None
        if (found := client.get_experiment_by_name(experiment)) is None:
            raise LookupError("there is none of that name")
        every = mlflow.entities.ViewType.ALL
        while token != "":
            page = client.search_runs([found.experiment_id], run_view_type=every, page_token=token)
            runs, token = runs + list(page), page.token or ""
    except Exception as error:
        raise _unreadable(f"the {name}", error) from None
    parents = {run.data.tags.get(PARENT_TAG) for run in runs}
    return _at_least_one(sum(run.info.run_id not in parents for run in runs), f"The {name}")


def count_tracked(place: str) -> int:
    """Count the trials at "optuna:STORAGE#STUDY" or "mlflow:URI#EXPERIMENT"."""
    tracker, _, rest = place.partition(":")
    store, _, name = rest.partition("#")
    counters = {"optuna": count_optuna_trials, "mlflow": count_mlflow_runs}
    if tracker not in counters or not store or not name:
        raise UsageError(
            "--trials-from takes optuna:STORAGE#STUDY or mlflow:URI#EXPERIMENT, such as "
            "optuna:sqlite:///optuna.db#trend."
        )
    return counters[tracker](name, store)


def _imported(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError:
        raise UsageError(f"That needs {package}. Run: pip install {package}") from None


def _require_database(url: str) -> None:
    """Both libraries would create an empty database at a mistyped path."""
    if url.startswith(SQLITE) and not Path(file := url[len(SQLITE) :].partition("?")[0]).is_file():
        raise UsageError(f"There is no database at {file}. Check the path.")


def _unreadable(what: str, error: Exception) -> UsageError:
    cause = str(error).strip("'").partition("\n")[0].removesuffix(".")
    return UsageError(f"Cannot read {what}: {cause}. Check its name and where it is stored.")


def _at_least_one(count: int, what: str) -> int:
    if not count:
        raise UsageError(f"{what} has no trials. Check that it is the one that was searched.")
    return count
