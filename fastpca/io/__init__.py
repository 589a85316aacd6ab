"""Read data sets from files, and write results whole or not at all."""

from fastpca.io.atomic import replacing
from fastpca.io.dataset import Dataset
from fastpca.io.digits import read_digits
from fastpca.io.pdf import write_pdf_table
from fastpca.io.read import read_dataset
from fastpca.io.report import write_report
from fastpca.io.table import write_table

__all__ = [
    "Dataset",
    "read_dataset",
    "read_digits",
    "replacing",
    "write_pdf_table",
    "write_report",
    "write_table",
]
