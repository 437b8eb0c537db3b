! One region, through the installed module.
program phase
  use vtop
  implicit none
  call vtop_begin("Fortran phase")
  call vtop_end("Fortran phase")
end program
