from django.db import models


class Booking(models.Model):
    room = models.IntegerField()
    day = models.DateField()
    username = models.CharField(max_length=150)
    created_at = models.DateTimeField(auto_now_add=True)
