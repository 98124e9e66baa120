"""Writes a table, whose first column is "time", as other programs do."""

import numpy as np
from scipy.io import savemat

from specs.io.tables import write_table


def write_modelica_result(path, columns, parameters=None, aliases=None, dtype=float):
    """``aliases`` maps a name to a block and a signed column. Each variable is in m."""
    parameters, aliases = parameters or {}, aliases or {}
    locations = {name: (2 * bool(i), i + 1) for i, name in enumerate(columns)}
    locations |= {name: (1, i + 2) for i, name in enumerate(parameters)} | aliases

    def encode_rows(texts):
        return np.array([[*text.ljust(40).encode()] for text in texts], "u1")

    matrices = {
        "Aclass": encode_rows(["Atrajectory", "1.1", "", "binTrans"]),
        "name": encode_rows(locations).T,
        "description": encode_rows(["Length [m|mm]"] * len(locations)).T,
        "dataInfo": np.array([[*location, 0, -1] for location in locations.values()], "i4").T,
        "data_1": np.array([[t, *parameters.values()] for t in columns["time"][[0, -1]]], dtype).T,
        "data_2": np.array([*columns.values()], dtype),
    }
    savemat(path, matrices, format="4")


def write_matlab_hdf5(path, variables):
    """Version 7.3. A dict is a structure, a list a structure array, and a tuple names a class."""
    import h5py

    def write_value(group, name, value):
        if isinstance(value, dict):
            node, class_name = group.create_group(name), "struct"
            for key, field in value.items():
                write_value(node, key, field)
        elif isinstance(value, list):
            node, class_name = group.create_group(name), "struct"
            targets = group.file.require_group("#refs#")
            for key in value[0]:
                references = [[write_value(targets, str(len(targets)), e[key]).ref] for e in value]
                node.create_dataset(key, data=references, dtype=h5py.ref_dtype)
        elif isinstance(value, tuple):
            node, class_name = group.create_dataset(name, data=np.ones((1, 6), "u4")), value[0]
            node.attrs["MATLAB_object_decode"] = 3
        elif isinstance(value, str):
            codes = np.frombuffer(value.encode("utf-16-le"), "u2")[:, None]
            node, class_name = group.create_dataset(name, data=codes), "char"
        else:
            values = np.atleast_2d(np.asarray(value, float).T)
            node, class_name = group.create_dataset(name, data=values, compression=1), "double"
        node.attrs["MATLAB_class"] = np.bytes_(class_name)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            write_value(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_simulink_hdf5(path, columns):
    signals = [{"values": v, "label": name} for name, v in columns.items() if name != "time"]
    write_matlab_hdf5(path, {"yout": {"time": columns["time"], "signals": signals}})


def write_mdf(path, *groups, version="4.10"):
    """Each group is a table, or a list of ``asammdf.Signal``."""
    from asammdf import MDF, Signal

    with MDF(version=version) as mdf:
        for group in groups:
            if isinstance(group, dict):
                time = np.asarray(group["time"], float)
                group = [Signal(np.array(v), time, name=n) for n, v in group.items() if n != "time"]
            mdf.append(group)
        mdf.save(path.with_stem("saved"), overwrite=True).replace(path)


def write_workbook(path, **sheets):
    """Each sheet is an iterable of rows."""
    import xlsxwriter

    options = {"constant_memory": True, "default_date_format": "yyyy-mm-dd hh:mm:ss"}
    with xlsxwriter.Workbook(path, options) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)


WRITERS = {
    "table.csv": write_table,
    "table.csv.gz": write_table,
    "modelica.mat": write_modelica_result,
    "arrays.mat": lambda path, columns: savemat(path, columns, do_compression=True),
    "structure.mat": write_table,
    "arrays73.mat": write_matlab_hdf5,
    "structure73.mat": write_simulink_hdf5,
    "version4.mf4": write_mdf,
    "version3.dat": lambda path, columns: write_mdf(path, columns, version="3.30"),
    "sheet.xlsx": lambda path, columns: write_workbook(
        path, log=[[*columns], *np.column_stack([*columns.values()]).tolist()]
    ),
}
