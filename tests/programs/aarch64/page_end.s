// A library whose code fills one page of the largest size to its last byte.
.include "aarch64/function.inc"

BEGIN at_page_start, 65536
    add x0, x0, 1000
    ret
END at_page_start
    .org 65536 - 8
BEGIN at_page_end, 4, lands=0
    bti c
    ret
END at_page_end
