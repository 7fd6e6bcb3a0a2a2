from django.contrib import auth
from django.contrib.auth.decorators import login_required
from django.http import JsonResponse
from django.urls import path

from bookings_site.models import Booking


def log_in(request):
    user = auth.authenticate(request, username=request.POST["username"], password=request.POST["password"])
    if user is None:
        return JsonResponse({"error": "invalid username or password"}, status=401)
    auth.login(request, user)
    return JsonResponse({})


@login_required
def handle_bookings(request, room):
    if request.method == "POST":
        days = request.POST.getlist("days")
        bookings = [Booking.objects.create(room=room, day=day, username=request.user.username) for day in days]
    else:
        bookings = Booking.objects.filter(room=room).order_by("day", "id")
    return JsonResponse({"bookings": [{"id": booking.id, "day": booking.day} for booking in bookings]})


urlpatterns = [path("login", log_in), path("rooms/<int:room>/bookings", handle_bookings)]
