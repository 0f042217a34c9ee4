"""Left to their defaults, the Azure SDKs report usage, probe the cloud's metadata address and print prompts."""

QUIET = {
    "APPLICATIONINSIGHTS_STATSBEAT_DISABLED_ALL": "true",
    "APPLICATIONINSIGHTS_CONTROLPLANE_DISABLED": "true",
    "MICROSOFT_OTEL_SDKSTATS_DISABLED": "true",
    "OTEL_EXPERIMENTAL_RESOURCE_DETECTORS": "otel",
    "OTEL_SDK_DISABLED": "true",
}
