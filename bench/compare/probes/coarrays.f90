! Times coarray statements on two images, with any library. Each line is a test and its microseconds.
program coarrays
  use iso_fortran_env
  implicit none
  real(real64), allocatable :: grid(:, :)[:]
  real(real64) :: mine(128, 128), total
  character(16), parameter :: tests(*) = [character(16) :: 'put_8B', 'get_8B', 'put_8KiB', 'get_8KiB', &
    'put_strided', 'get_strided', 'sync_all', 'co_sum_8B', 'co_sum_8KiB']
  integer(int64) :: started, ended, rate
  integer :: test, pass, rounds
  allocate (grid(128, 128)[*])
  grid = 1
  mine = 1
  do test = 1, size(tests)
    ! The first pass warms up, and the second shows how many rounds take about 50 ms.
    rounds = 10
    do pass = 1, 3
      if (pass == 3) rounds = int(max(10d0, min(1d5, 0.05d0*rounds*rate/(ended - started))))
      call co_broadcast(rounds, 1)
      sync all
      call system_clock(started, rate)
      if (this_image() == 1 .or. test > 6) call repeat_test
      sync all
      call system_clock(ended)
    end do
    if (this_image() == 1) print '(a, es12.5)', tests(test), 1d6*(ended - started)/rate/rounds
  end do
  if (any(nint(grid) /= 1) .or. any(nint(mine(:, 9:)) /= 1) .or. nint(total) /= 2) error stop 'wrong values'
contains
  subroutine repeat_test
    integer :: round, at
    do round = 1, rounds
      at = 1 + mod(round, 120)
      select case (test)
      case (1)
        grid(at, 1)[2] = mine(1, 1)
      case (2)
        mine(1, 9) = grid(at, 1)[2]
      case (3)
        grid(:, at:at + 7)[2] = mine(:, 1:8)
      case (4)
        mine(:, 9:16) = grid(:, at:at + 7)[2]
      case (5)
        grid(at, :)[2] = mine(1, :)
      case (6)
        mine(1, :) = grid(at, :)[2]
      case (7)
        sync all
      case (8)
        total = 1
        call co_sum(total)
      case (9)
        mine(:, 1:8) = 1
        call co_sum(mine(:, 1:8))
      end select
    end do
  end subroutine
end program
