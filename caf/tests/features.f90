! Each feature of coarrays, on any number of images.
program features
  use checks
  use iso_fortran_env
  implicit none
  call start
  call sections
  call conversions
  call components
  call words
  call collectives
  call teams
  sync all
  if (me == 1) print '(a)', 'passed'
contains
  subroutine sections
    integer, allocatable :: grid(:, :, :)[:]
    integer :: mine(0:5, 4, -1:1), theirs(0:5, 4, -1:1), expected(0:5, 4, -1:1), picked(3), row(3), i
    allocate (grid(0:5, 4, -1:1)[*])
    mine = reshape([(1000*me + i, i=1, size(mine))], shape(mine))
    theirs = mine + 1000*(previous - me)
    picked = [4, 0, 3]
    grid = 0
    expected = 0
    sync all
    grid(5:1:-2, :, 1)[next] = mine(0:2, 4:1:-1, 0)
    expected(5:1:-2, :, 1) = theirs(0:2, 4:1:-1, 0)
    grid(:, 2:3, -1)[next] = 7
    expected(:, 2:3, -1) = 7
    grid(picked, 1, 0)[next] = mine(1:3, 1, 1)
    expected(picked, 1, 0) = theirs(1:3, 1, 1)
    grid(3:2, :, :)[next] = 9
    ! An image's own accesses keep their order.
    grid(0, 4, 0)[next] = 1
    grid(0, 4, 0)[next] = 2
    expected(0, 4, 0) = 2
    call check(grid(0, 4, 0)[next] == 2, 'a get after two puts')
    sync all
    call check(all(grid == expected), 'puts of sections')
    grid = mine
    sync all
    call check(all(grid(::2, 4:1:-3, :)[previous] == theirs(::2, 4:1:-3, :)), 'a get of a section')
    row = grid(picked, 2, 1)[previous]
    call check(all(row == theirs(picked, 2, 1)), 'a get with a vector subscript')
    sync all
    grid(1:5, 1, 0)[next] = grid(0:4, 1, 0)[next]
    sync all
    call check(all(grid(1:5, 1, 0) == mine(0:4, 1, 0)), 'an overlapping copy')
  end subroutine

  subroutine conversions
    real(real64), save :: reals(3)[*]
    complex, save :: pair(1)[*]
    character(5), save :: text[*]
    character(kind=4, len=3) :: wide
    integer(int8) :: bytes(3)
    bytes = [-1_int8, 2_int8, 3_int8]
    reals(:)[next] = bytes
    pair(1)[next] = 2.5_real64
    text[next] = 'ab'
    sync all
    call check(all(nint(reals) == bytes) .and. abs(pair(1) - 2.5) < 1e-9 .and. text == 'ab   ', 'converting puts')
    bytes = reals(3:1:-1)[next]
    wide = text[next]
    call check(all(bytes == [3, 2, -1]) .and. wide == 4_'ab ', 'converting gets')
  end subroutine

  subroutine components
    type box
      integer, allocatable :: list(:), one
      integer, pointer :: view(:) => null()
    end type
    type(box), save :: it[*]
    integer, allocatable :: copy(:)
    integer, target, save :: outside(9000)
    integer :: i
    allocate (it%list(-1:me), source=me)
    if (me == 1) allocate (it%one, source=5)
    outside = [(me + i, i=1, size(outside))]
    it%view => outside
    sync all
    copy = it[next]%list
    call check(size(copy) == next + 2 .and. all(copy == next), 'a component of another size')
    call check(allocated(it[next]%one) .eqv. next == 1, 'allocated')
    call check(it[1]%one == 5, 'a scalar component')
    copy = it[next]%view
    call check(all(copy == outside + next - me), 'a get through a pointer')
    sync all
    it[next]%list(:0) = [8, 9]
    it[next]%view(2:6:4) = -1
    sync all
    call check(all(it%list(:1) == [8, 9, me]) .and. count(outside == -1) == 2, 'puts into components')
    ! More than the heap holds, unless each is given back.
    do i = 1, 40
      deallocate (it%list)
      allocate (it%list(100000))
    end do
  end subroutine

  subroutine words
    type(lock_type), save :: locks(2)[*]
    type(event_type), save :: arrived[*]
    integer(atomic_int_kind), save :: count[*] = 0
    integer, save :: locked[*] = 0, guarded[*] = 0, data[*]
    integer :: round, old, status
    do round = 1, 10
      call atomic_add(count[1], 1)
      lock (locks(2)[1])
      locked[1] = locked[1] + 1
      unlock (locks(2)[1])
      critical
        guarded[1] = guarded[1] + 1
      end critical
    end do
    data[next] = me
    event post(arrived[next])
    event post(arrived[next])
    event wait(arrived, until_count=2)
    call event_query(arrived, old)
    call check(data == previous .and. old == 0, 'events')
    sync images(*)
    call atomic_cas(count[1], old, -1, 0)
    call check(all([old, locked[1], guarded[1]] == 10*images), 'atomics, locks and critical')
    lock (locks(1))
    lock (locks(1), stat=status)
    call check(status == stat_locked, 'locking twice')
    sync all
    if (images > 1) then
      unlock (locks(1)[next], stat=status)
      call check(status == stat_locked_other_image, 'unlocking the lock of another')
    end if
  end subroutine

  pure function append(left, right)
    integer, intent(in) :: left, right
    integer :: append
    append = left*10**(1 + int(log10(real(right)))) + right
  end function

  subroutine collectives
    real(real64) :: numbers(5)
    character(3) :: name
    integer :: digits, most, i
    numbers = me
    call co_sum(numbers(::2))
    call check(all(nint(numbers(::2)) == images*(images + 1)/2) .and. all(nint(numbers(2::2)) == me), 'co_sum')
    most = me
    call co_max(most, result_image=1)
    call check(most == merge(images, me, me == 1), 'co_max')
    name = 'x'//achar(iachar('z') - me)
    call co_min(name)
    call check(name == 'x'//achar(iachar('z') - images), 'co_min')
    digits = me
    call co_reduce(digits, append)
    call check(digits == sum([(i*10**(images - i), i=1, images)]), 'co_reduce')
    most = me
    call co_broadcast(most, images)
    call check(most == images, 'co_broadcast')
  end subroutine

  subroutine teams
    type(team_type) :: half
    integer, allocatable :: own[:]
    integer :: total, i
    form team(1 + mod(me, 2), half)
    change team(half)
      call check(team_number() == 1 + mod(me, 2) .and. this_image() == (me + 1)/2, 'numbers in a team')
      allocate (own[*], source=me)
      total = me
      call co_sum(total)
      sync all
      call check(total == sum([(own[i], i=1, num_images())]) .and. own[1] == 2 - mod(me, 2), 'a team''s coarray')
      deallocate (own)
    end team
    call check(team_number() == -1 .and. num_images() == images, 'the initial team')
  end subroutine
end program
