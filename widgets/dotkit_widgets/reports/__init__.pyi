from .denoising import denoising_report as denoising_report
from .reconstruction import reconstruction_report as reconstruction_report
