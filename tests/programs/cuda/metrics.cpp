// libcupti's PM sampling. Its headers are C++. The nth metric is n times 10 in one sample and n
// times 30 in the next. DOUBLE_UNPRIVILEGED makes it refuse.

#include <cassert>
#include <cstdlib>
#include <cstring>
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_target.h>

static size_t metrics;

#define DEFINE(function, type, ...)                                                                \
  CUptiResult function(type *it) {                                                                 \
    assert(it->structSize > sizeof(size_t) && it->structSize <= type##_STRUCT_SIZE && !it->pPriv); \
    __VA_ARGS__;                                                                                   \
    return CUPTI_SUCCESS;                                                                          \
  }

DEFINE(cuptiProfilerInitialize, CUpti_Profiler_Initialize_Params)
DEFINE(cuptiDeviceGetChipName, CUpti_Device_GetChipName_Params, it->pChipName = "GH100")
DEFINE(cuptiPmSamplingGetCounterAvailability, CUpti_PmSampling_GetCounterAvailability_Params,
       if (getenv("DOUBLE_UNPRIVILEGED")) return CUPTI_ERROR_INSUFFICIENT_PRIVILEGES;
       it->counterAvailabilityImageSize = 8)
DEFINE(cuptiProfilerHostInitialize, CUpti_Profiler_Host_Initialize_Params,
       assert(it->pCounterAvailabilityImage && !strcmp(it->pChipName, "GH100")))
DEFINE(cuptiProfilerHostConfigAddMetrics, CUpti_Profiler_Host_ConfigAddMetrics_Params,
       if (!strstr(it->ppMetricNames[0], "__")) return CUPTI_ERROR_INVALID_METRIC_NAME;
       metrics += it->numMetrics)
DEFINE(cuptiProfilerHostGetConfigImageSize, CUpti_Profiler_Host_GetConfigImageSize_Params,
       it->configImageSize = 8)
DEFINE(cuptiProfilerHostGetConfigImage, CUpti_Profiler_Host_GetConfigImage_Params)
DEFINE(cuptiProfilerHostGetNumOfPasses, CUpti_Profiler_Host_GetNumOfPasses_Params,
       it->numOfPasses = (metrics + 2) / 3)
DEFINE(cuptiPmSamplingEnable, CUpti_PmSampling_Enable_Params)
DEFINE(cuptiPmSamplingSetConfig, CUpti_PmSampling_SetConfig_Params)
DEFINE(cuptiPmSamplingGetCounterDataSize, CUpti_PmSampling_GetCounterDataSize_Params,
       it->counterDataSize = 1)
DEFINE(cuptiPmSamplingStart, CUpti_PmSampling_Start_Params)
DEFINE(cuptiPmSamplingCounterDataImageInitialize,
       CUpti_PmSampling_CounterDataImage_Initialize_Params, *it->pCounterData = 0)
DEFINE(cuptiPmSamplingDecodeData, CUpti_PmSampling_DecodeData_Params, *it->pCounterDataImage += 2)
DEFINE(cuptiPmSamplingGetCounterDataInfo, CUpti_PmSampling_GetCounterDataInfo_Params,
       it->numCompletedSamples = *it->pCounterDataImage)
DEFINE(cuptiProfilerHostEvaluateToGpuValues, CUpti_Profiler_Host_EvaluateToGpuValues_Params,
       for (size_t n = 0; n < it->numMetrics; n++)
           it->pMetricValues[n] = (n + 1) * (10 + 20 * it->rangeIndex))
