! How images stop, fail and are misused. It needs four, and the name of a way.
program endings
  use checks
  use iso_fortran_env
  implicit none
  character(20) :: way
  character(60) :: message
  integer :: data(4)[*], status, round, beyond
  integer, allocatable :: large(:)[:]
  type(lock_type) :: held[*]
  type(event_type) :: never[*]
  call start
  call get_command_argument(1, way)
  data = me
  beyond = images + 1
  if (me == 2) lock (held[1])
  sync all
  select case (way)
  case ('failed')
    ! Image 2 fails only once all have come through.
    sync images(*)
    if (me == 2) fail image
    do round = 1, 3
      if (me == 4) data(1)[3] = round
      sync all(stat=status, errmsg=message)
      call check(status == stat_failed_image .and. message == 'image 2 has failed', 'sync all')
      if (me == 3) call check(data(1) == round, 'the others still meet')
      sync all(stat=status)
    end do
    call check(all(failed_images() == [2]) .and. image_status(2) == stat_failed_image, 'failed_images')
    call check(num_images(failed=.true.) == 1, 'num_images')
    round = data(1) [2, stat=status]
    call check(status == stat_failed_image, 'a get')
    sync images(2, stat=status)
    call check(status == stat_failed_image, 'sync images')
    call co_sum(round, stat=status)
    call check(status == stat_failed_image, 'co_sum')
    lock (held[1])
    unlock (held[1])
    sync all(stat=status)
  case ('stopped')
    if (me == 2) stop
    sync all(stat=status)
    call check(status == stat_stopped_image .and. all(stopped_images() == [2]), 'sync all')
    call check(all(data(:)[2] == 2), 'its coarrays stay')
    sync images(2, stat=status)
    call check(status == stat_stopped_image, 'sync images')
    lock (held[1], stat=status)
    call check(status == stat_stopped_image, 'its lock')
    sync all(stat=status)
  case ('unmet')
    ! Long enough for the others to have stopped.
    if (me == 1) call sleep(1)
    call check(size(stopped_images()) == 0, 'stopped_images')
  case ('refused')
    allocate (large(100000000)[*], stat=status, errmsg=message)
    call check(status /= 0 .and. .not. allocated(large), 'too large a coarray')
    round = data(1) [beyond, stat=status]
    call check(status /= 0, 'no such image')
    sync images([next, next], stat=status)
    call check(status /= 0, 'an image named twice')
    sync all
  case ('error-stop')
    if (me == 2) error stop 7
    do while (me == 3)
    end do
    sync all(stat=status)
    error stop 'the job went on'
  case ('outside')
    if (me == 2) data(beyond) [1] = 0
    sync all
  case ('alone')
    if (me == 1) event wait(never)
  end select
  if (me == 1) print '(a)', 'passed'
end program
