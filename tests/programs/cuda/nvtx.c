// Every form of NVTX's ranges and marks. It prints what they return, which a tool must not change.

#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static nvtxEventAttributes_t with(nvtxMessageType_t type, nvtxMessageValue_t message) {
  return (nvtxEventAttributes_t){NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE, .messageType = type,
                                 .message = message};
}

static void *end_range(void *id) {
  usleep(20000);
  nvtxRangeEnd(*(nvtxRangeId_t *)id);
  return NULL;
}

int main(void) {
  nvtxDomainHandle_t domain = nvtxDomainCreateA("solver"), other = nvtxDomainCreateW(L"wïde");
  nvtxStringHandle_t text = nvtxDomainRegisterStringA(domain, "registered");
  nvtxStringHandle_t wide_text = nvtxDomainRegisterStringW(other, L"régistered");
  nvtxEventAttributes_t ascii = with(NVTX_MESSAGE_TYPE_ASCII, (nvtxMessageValue_t){"ascii"});
  nvtxEventAttributes_t wide =
      with(NVTX_MESSAGE_TYPE_UNICODE, (nvtxMessageValue_t){.unicode = L"λ"});
  nvtxEventAttributes_t handle =
      with(NVTX_MESSAGE_TYPE_REGISTERED, (nvtxMessageValue_t){.registered = text});
  nvtxEventAttributes_t wide_handle =
      with(NVTX_MESSAGE_TYPE_REGISTERED, (nvtxMessageValue_t){.registered = wide_text});

  printf("%d\n", nvtxRangePushA("outer"));
  nvtxDomainRangePushEx(domain, &handle);
  // Each domain has its own stack, so this ends the outer one.
  printf("%d\n", nvtxRangePop());
  usleep(20000);
  nvtxDomainRangePop(domain);

  for (int round = 0; round < 300000; round++) {
    nvtxRangePushW(L"hot");
    nvtxRangePop();
  }
  nvtxRangePushEx(&wide);
  nvtxRangePushA(NULL);
  nvtxRangePop();
  nvtxRangePop();
  nvtxRangePop();

  nvtxRangeId_t id = nvtxRangeStartA("handed over");
  pthread_t thread;
  pthread_create(&thread, NULL, end_range, &id);
  pthread_join(thread, NULL);
  nvtxRangeEnd(nvtxRangeStartW(L"started"));
  nvtxRangeEnd(nvtxRangeStartEx(&ascii));
  nvtxDomainRangeEnd(other, nvtxDomainRangeStartEx(other, &wide_handle));

  nvtxMarkA("first mark");
  nvtxMarkW(L"second mark");
  nvtxMarkEx(&ascii);
  nvtxDomainMarkEx(domain, &handle);
}
