"""Dataset readers. To add one, define a `Layout` in a module and register it here."""

from veilmatch.core.registry import Registry
from veilmatch.data.layouts.base import Layout

LAYOUTS = Registry[Layout](
    "dataset layout",
    "veilmatch.layouts",
    **{
        "folders": f"{__name__}.directories:DIRECTORIES",
        "manifest": f"{__name__}.csv_manifest:MANIFEST",
        "lfw": f"{__name__}.lfw:LFW",
        "orl": f"{__name__}.orl:ORL",
        "casia-webface": f"{__name__}.directories:CASIA_WEBFACE",
        "pubfig83": f"{__name__}.directories:PUBFIG83",
        "recordio": f"{__name__}.insightface:RECORDIO",
        "insightface-bin": f"{__name__}.insightface_bin:PAIR_BIN",
        "frgc": f"{__name__}.frgc:FRGC",
        "iris": f"{__name__}.iris:IRIS",
        "iitd": f"{__name__}.iitd:IITD",
        "casia-lamp": f"{__name__}.casia_iris:LAMP",
        "casia-distance": f"{__name__}.casia_iris:DISTANCE",
        "casia-m1-s2": f"{__name__}.casia_iris:M1_S2",
        "nd-crosssensor": f"{__name__}.nd_crosssensor:ND_CROSSSENSOR",
    },
)
